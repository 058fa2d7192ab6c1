# What all four deployments have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-deployment
spec:
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      # A drain takes up to a lane's time_limit and 5 s; then come the commits.
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false  # Services would add variables that begin with PABAL_.
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: pabal}
          matchLabelKeys: [app.kubernetes.io/component]
      containers:
        - name: pabal
          image: pabal
          ports:
            - {name: http, containerPort: 8080}
          envFrom:
            - secretRef: {name: pabal}
          # No CPU limit: throttling would delay login codes and the group's heartbeats.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 100
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4  # It waits 2 s for a back end that is away.
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/pabal, readOnly: true}
            - {name: credentials, mountPath: /run/pabal, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: pabal}
        - name: credentials
          secret: {secretName: pabal-credentials, defaultMode: 0440, optional: true}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
