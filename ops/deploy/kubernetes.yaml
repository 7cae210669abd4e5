# Build ops/Dockerfile, push it, and name it under `image`. The configuration must have
#   [http]
#   listen = "0.0.0.0:9464"
# and can take secrets as ${NAME}:
#   kubectl create configmap tidemark --from-file=tidemark.toml
#   kubectl create secret generic tidemark --from-env-file=secrets.env
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidemark
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: tidemark }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tidemark }
    spec:
      # A worker needs at most 20 seconds to commit and leave its groups.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: tidemark:0.1.0
          args: [run, --log-format, json]
          envFrom:
            - secretRef: { name: tidemark, optional: true }
          ports:
            - { name: http, containerPort: 9464 }
          # Liveness does not depend on the services: a worker waits for them, and a restart would not help.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          # Twice the `state_budget`, and half a gibibyte for each consumer.
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { cpu: "2", memory: 2560Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/tidemark, readOnly: true }
            - { name: scratch, mountPath: /var/tmp }
      volumes:
        # State beyond the `state_budget` goes here, so it must be on the node's disk and not in memory.
        - name: scratch
          emptyDir: {}
        - name: config
          configMap: { name: tidemark }
---
apiVersion: v1
kind: Service
metadata:
  name: tidemark
spec:
  selector: { app.kubernetes.io/name: tidemark }
  ports:
    - { name: http, port: 9464, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidemark
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: tidemark }
