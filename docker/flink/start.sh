#!/bin/sh
# start.sh jobmanager | taskmanager | jobserver [OPTION...]
# JARS is the folder that `mvn dependency:copy-dependencies` has filled from pom.xml.
set -eu
here=$(dirname "$0")
role=$1
shift
case $role in
  jobmanager) set -- org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint --configDir "$here" "$@" ;;
  taskmanager) set -- org.apache.flink.runtime.taskexecutor.TaskManagerRunner --configDir "$here" "$@" ;;
  jobserver) set -- "$here/JobServer.java" org.apache.beam.runners.flink.FlinkJobServerDriver "$@" ;;
  *) echo "There is no role $role. Name jobmanager, taskmanager or jobserver." >&2; exit 2 ;;
esac
exec java -Xmx1g -XX:MaxDirectMemorySize=2g \
  --add-opens=java.base/java.lang=ALL-UNNAMED --add-opens=java.base/java.util=ALL-UNNAMED \
  -cp "${JARS:-$here/jars}/*" "$@"
