# `mlcore serve` for the pipeline flights. docs/kubernetes.md makes the ConfigMap and the Secret that it names.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flights-serving
spec:
  replicas: 2
  selector:
    matchLabels: {app: flights-serving}
  template:
    metadata:
      labels: {app: flights-serving}
    spec:
      serviceAccountName: flights-serving
      # For the wait below, the requests under way, and the last answers' way to the store.
      terminationGracePeriodSeconds: 60
      containers:
        - name: serve
          image: example.com/mlcore:1
          args: [mlcore, serve, /pipeline/flights.yaml, --host, 0.0.0.0]
          env:
            - name: MLCORE_SERVE_TOKEN
              valueFrom:
                secretKeyRef: {name: flights-serving, key: token}
          ports:
            - {name: http, containerPort: 8501}
          resources:
            requests: {cpu: 1, memory: 2Gi}
          # The port opens once the live model has loaded.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            timeoutSeconds: 5
          lifecycle:
            # Until the Service has stopped sending requests.
            preStop:
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: pipeline, mountPath: /pipeline, readOnly: true}
      volumes:
        - name: pipeline
          configMap: {name: flights}
---
apiVersion: v1
kind: Service
metadata:
  name: flights-serving
spec:
  selector: {app: flights-serving}
  ports:
    - {name: http, port: 8501}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: flights-serving
