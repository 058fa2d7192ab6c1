# Inside the cluster only. docs/operations/deploying.md lists the paths that an ingress may expose.
apiVersion: v1
kind: Service
metadata:
  name: pabal
spec:
  selector: {app.kubernetes.io/name: pabal, app.kubernetes.io/component: api}
  ports:
    - {name: http, port: 80, targetPort: http}
