# A Ray cluster with GPU workers, and the Prefect worker that drives it. Needs the KubeRay operator, and two secrets:
#   kubectl create secret generic labelmill-ray --from-literal=RAY_AUTH_MODE=token \
#     --from-literal=RAY_AUTH_TOKEN="$(openssl rand -hex 32)" \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl create secret generic labelmill-prefect \
#     --from-literal=PREFECT_API_URL=... --from-literal=PREFECT_API_AUTH_STRING=...
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: labelmill
  namespace: default
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"
    template:
      metadata:
        labels: {app: labelmill}
      spec:
        containers:
          - name: ray-head
            image: &image labelmill:0.1.0
            envFrom:
              - &ray-secret
                secretRef: {name: labelmill-ray}
            resources:
              requests: &head {cpu: "2", memory: 8Gi}
              limits: *head
  workerGroupSpecs:
    - groupName: gpu
      replicas: 8
      # At least one, so that a first run sees a GPU and chooses the gpu preset.
      minReplicas: 1
      maxReplicas: 8
      rayStartParams: {}
      template:
        metadata:
          labels: {app: labelmill}
        spec:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              envFrom: [*ray-secret]
              resources:
                # The CPUs decode images and run the CRF for the GPU.
                requests: &worker {cpu: "12", memory: 32Gi, nvidia.com/gpu: "1"}
                limits: *worker
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: labelmill-prefect-worker
  namespace: default
spec:
  replicas: 1
  selector:
    matchLabels: {app: labelmill, role: prefect-worker}
  template:
    metadata:
      labels: {app: labelmill, role: prefect-worker}
    spec:
      containers:
        - name: prefect-worker
          image: labelmill:0.1.0
          command: [prefect, worker, start, --pool, labelmill-cluster]
          env:
            - {name: RAY_ADDRESS, value: "ray://labelmill-head-svc:10001"}
          envFrom:
            - secretRef: {name: labelmill-ray}
            - secretRef: {name: labelmill-prefect}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
---
# Only these pods and the operator may reach Ray.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: labelmill
  namespace: default
spec:
  podSelector:
    matchLabels: {app: labelmill}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: labelmill}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: kuberay}
