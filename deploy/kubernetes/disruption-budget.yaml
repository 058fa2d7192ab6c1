# One pod at a time over all the deployments, so each keeps at least one.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pabal
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: pabal}
