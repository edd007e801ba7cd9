# Set the image, and provide the claim `rbmlm-models` with model.rbm in it. Make the token:
#   kubectl create secret generic rbmlm-token --from-file=token=secrets/token
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rbmlm
spec:
  replicas: 2
  selector:
    matchLabels: {app: rbmlm}
  template:
    metadata:
      labels: {app: rbmlm}
    spec:
      enableServiceLinks: false  # a service named rbmlm would set RBMLM_* variables
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rbmlm
          image: rbmlm
          imagePullPolicy: IfNotPresent
          env:
            - {name: RBMLM_METRICS_LISTEN, value: "0.0.0.0:9090"}
            - {name: RBMLM_TOKEN_FILE, value: /secrets/token}
            - {name: RBMLM_THREADS, value: "2"}
            - {name: RBMLM_DRAIN, value: "5"}  # until the service has dropped this pod
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
          # gRPC probes speak no TLS. With it, write `exec: {command: [rbmlm, health]}` in each, give
          # each 10 timeoutSeconds, and set RBMLM_TLS_CA and RBMLM_TLS_NAME, the certificate's name.
          startupProbe:
            grpc: {port: 50051}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc: {port: 50051}
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: token, mountPath: /secrets, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: rbmlm-models, readOnly: true}
        - name: cache
          emptyDir: {}
        - name: token
          secret: {secretName: rbmlm-token, defaultMode: 0440}
---
# Headless, so that clients see every pod and balance their calls over them.
apiVersion: v1
kind: Service
metadata:
  name: rbmlm
spec:
  clusterIP: None
  selector: {app: rbmlm}
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 9090}
