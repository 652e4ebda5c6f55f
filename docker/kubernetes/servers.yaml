# One server a GPU. TLS ends at the proxy, so that the kubelet's plain gRPC probes can get in.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: server
spec:
  replicas: 3  # As many as servers.conf lists.
  serviceName: servers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: seqwire-server}
  template:
    metadata:
      labels: {app: seqwire-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # They would be SEQWIRE_* variables.
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: server
          image: seqwire
          env:
            - {name: SEQWIRE_TOKENS, value: /etc/seqwire/tokens}
            - {name: SEQWIRE_METRICS, value: "0.0.0.0:9090"}
            - {name: SEQWIRE_GRACE, value: "60"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {nvidia.com/gpu: 1}
          startupProbe:  # The first start compiles kernels for the self-test.
            grpc: {port: 50051}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            grpc: {port: 50051}
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 50051}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tokens, mountPath: /etc/seqwire, readOnly: true}
            - {name: kernels, mountPath: /var/cache/seqwire}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tokens
          secret: {secretName: tokens, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: kernels
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: servers
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # A draining server's sessions must still find it.
  selector: {app: seqwire-server}
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 9090}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: servers
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: seqwire-server}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: servers
spec:
  podSelector:
    matchLabels: {app: seqwire-server}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: seqwire-proxy}
      ports: [{port: 50051}]
    - ports: [{port: 9090}]
