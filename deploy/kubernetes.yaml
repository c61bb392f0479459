# Three instances in front of a Service named `api`, sharing one named `redis`.
# Build the image from the Dockerfile and put its name below. Then:
#
#   kubectl create secret generic herdgate --from-literal=admin-token="$(openssl rand -hex 24)"
#   kubectl apply -f deploy/kubernetes.yaml
#   kubectl port-forward deployment/herdgate 9090    # the dashboard

apiVersion: v1
kind: ConfigMap
metadata:
  name: herdgate
data:
  herdgate.toml: |
    [server]
    listen = "0.0.0.0:8080"
    # A pod gets traffic for a moment after SIGTERM, until every node has heard that it is going.
    shutdown_delay = "5s"
    shutdown_grace = "30s"
    # Name the ingress's network here, to keep its X-Forwarded-* headers.
    trusted_proxies = []

    [admin]
    listen = "0.0.0.0:9090"
    token = "${HERDGATE_ADMIN_TOKEN}"

    [memory]
    max_size = "256MiB"

    [redis]
    url = "redis://redis:6379"

    [upstreams.api]
    url = "http://api:3000"

    [[routes]]
    path = "/albums/{id}"
    ttl = "60s"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: herdgate
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: herdgate }
  template:
    metadata:
      labels: { app.kubernetes.io/name: herdgate }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      # Above shutdown_delay plus shutdown_grace.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: herdgate
          image: herdgate:0.3.0
          args: [serve, --config, /etc/herdgate/herdgate.toml]
          env:
            - name: HERDGATE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: herdgate, key: admin-token }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 3
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          resources:
            # Beyond memory.max_size come bodies in transit and connections.
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/herdgate, readOnly: true }
      volumes:
        - name: config
          configMap: { name: herdgate }
---
apiVersion: v1
kind: Service
metadata:
  name: herdgate
spec:
  selector: { app.kubernetes.io/name: herdgate }
  ports:
    - { name: http, port: 80, targetPort: http }
---
# Apart, so that exposing the proxy does not expose this. A purge sent to any pod reaches them all.
apiVersion: v1
kind: Service
metadata:
  name: herdgate-admin
spec:
  selector: { app.kubernetes.io/name: herdgate }
  ports:
    - { name: admin, port: 9090, targetPort: admin }
