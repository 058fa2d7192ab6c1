# The API and the console. pod.yaml adds what all the deployments share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pabal-api
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: pabal, app.kubernetes.io/component: api}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pabal, app.kubernetes.io/component: api}
    spec:
      containers:
        - name: pabal
          args: [serve, "--roles=api,ingest"]
          lifecycle:
            preStop:  # Serves on until the load balancer has stopped sending requests here.
              exec: {command: [sleep, "5"]}
---
# Apart, so that no campaign takes CPU from a login code.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pabal-realtime
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: pabal, app.kubernetes.io/component: realtime}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pabal, app.kubernetes.io/component: realtime}
    spec:
      containers:
        - name: pabal
          args: [serve, "--roles=resolve,send,retry,receipts,fallback", --lanes=realtime]
---
# The other two lanes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pabal-bulk
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: pabal, app.kubernetes.io/component: bulk}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pabal, app.kubernetes.io/component: bulk}
    spec:
      containers:
        - name: pabal
          args: [serve, "--roles=resolve,send,retry,receipts,fallback", "--lanes=bulk,ad"]
---
# The stages that serve all lanes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pabal-shared
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: pabal, app.kubernetes.io/component: shared}
  template:
    metadata:
      labels: {app.kubernetes.io/name: pabal, app.kubernetes.io/component: shared}
    spec:
      containers:
        - name: pabal
          args: [serve, "--roles=history,dead-letters,campaigns,digests,callbacks,alerts"]
