# Every replica hashes alike, so a session may resume through any of them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxy
spec:
  replicas: 2
  selector:
    matchLabels: {app: seqwire-proxy}
  template:
    metadata:
      labels: {app: seqwire-proxy}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 101
        runAsGroup: 101
        fsGroup: 101
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nginx
          image: nginx:1.30-alpine
          command: [nginx, -e, stderr, -c, /etc/seqwire/nginx.conf]
          ports:
            - {name: grpc, containerPort: 50051}
          resources:
            requests: {cpu: "1", memory: 512Mi}
          readinessProbe:
            tcpSocket: {port: 50051}
            initialDelaySeconds: 5  # By then it has resolved the servers' names.
          livenessProbe:
            tcpSocket: {port: 50051}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/seqwire, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: proxy}
              - secret:
                  name: tls
                  items:
                    - {key: tls.crt, path: tls/tls.crt}
                    - {key: tls.key, path: tls/tls.key}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: seqwire
spec:
  selector: {app: seqwire-proxy}
  ports:
    - {name: grpc, port: 50051}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: seqwire-proxy}
