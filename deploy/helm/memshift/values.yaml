# A Hugging Face id, or a folder in the model cache.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
modelCache:
  # A claim that all pods can mount, at /models. Without one, each pod downloads the model.
  existingClaim: ""
  # A secret whose key HF_TOKEN opens gated models.
  tokenSecret: ""

image:
  repository: memshift
  # Empty is the chart's appVersion. A pod with a GPU adds "-cuda", or with vLLM "-vllm".
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A secret whose key "url" is a postgres:// URL. More than one store needs it.
recordsSecret: ""
# A secret with "keys.json", and "service-key" for a service's key in it. Without one a job makes it
# once, with "write-key" for the tenant "default". It outlasts the release, as the notes' volume does.
keysSecret: ""
# A secret with tls.crt, tls.key and ca.crt. The certificate must name this chart's services.
tlsSecret: ""

# Seconds that running requests get when a pod stops.
drainTimeout: 20
# Variables for every role, such as MEMSHIFT_SESSION_TTL. Each role has its own `env` too.
env: {}

store:
  replicas: 1
  # Leave room for 1.75 times the two KV budgets, and for the notes if they are not in PostgreSQL.
  storage: 50Gi
  storageClass: ""
  env: {MEMSHIFT_KV_DISK_BUDGET: 16GiB, MEMSHIFT_RECALL_DISK_BUDGET: 4GiB}
  resources:
    requests: {cpu: 1, memory: 1Gi}
  nodeSelector: {}
  tolerations: []

corrector:
  replicas: 1
  # For each pod, which splits the model over them. 0 runs it on the CPU.
  gpus: 1
  env: {}
  resources:
    requests: {cpu: 2, memory: 12Gi}
  nodeSelector: {}
  tolerations: []
  # `queueDepth` is the requests that run or wait in a pod. It needs Prometheus's custom metrics API.
  autoscaling: {enabled: false, maxReplicas: 8, queueDepth: 4}

worker:
  # With "vllm", vLLM runs in each corrector's container, on its GPUs and with its weights.
  engine: built-in
  vllmArgs: []
  env: {}
  # With 0 and no autoscaling, or with vLLM, each corrector answers chats itself, and nothing below
  # applies. Workers in pods of their own get each prompt's KV over the network.
  replicas: 0
  gpus: 1
  resources:
    requests: {cpu: 2, memory: 8Gi}
  nodeSelector: {}
  tolerations: []
  autoscaling: {enabled: false, maxReplicas: 8, queueDepth: 16}

networkPolicy:
  enabled: true
  # Who may call the API, and who may read metrics, as NetworkPolicy peers.
  clients: [podSelector: {}]
  scrapers: [namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}]

# A ServiceMonitor, alert rules and a Grafana dashboard. It needs the Prometheus Operator.
monitoring:
  enabled: false
  labels: {}
