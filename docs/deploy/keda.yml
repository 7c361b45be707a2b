# KEDA sets the Deployment's replicas to the count that celery-qrot publishes.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
  namespace: shop
spec:
  scaleTargetRef:
    name: worker
  pollingInterval: 15
  cooldownPeriod: 0
  minReplicaCount: 0
  maxReplicaCount: 25
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:  # The count is already steady, and lowered only when that is safe.
        scaleDown:
          stabilizationWindowSeconds: 0
        scaleUp:
          policies:
            - {type: Pods, value: 25, periodSeconds: 15}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: max(qrot_pool_desired_replicas{pool="main"} and qrot_pool_stale == 0)
        threshold: "1"
        ignoreNullValues: "false"  # With no fresh value, keep the present count.
