# Flink and Beam's job server in one image, from the jars that mlcore's tests run.
FROM maven:3.9-eclipse-temurin-17
WORKDIR /opt/flink
COPY pom.xml .
RUN mvn --quiet --batch-mode dependency:copy-dependencies -DoutputDirectory=jars && rm -rf /root/.m2
COPY JobServer.java config.yaml start.sh ./
USER 50000:0
ENTRYPOINT ["/opt/flink/start.sh"]
