# All that the Kubernetes scaler needs. Run beat under this service account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: qrot
  namespace: shop
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: qrot
  namespace: shop
rules:
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale]
    resourceNames: [worker]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]  # A StatefulSet needs only list.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: qrot
  namespace: shop
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: qrot
subjects:
  - kind: ServiceAccount
    name: qrot
    namespace: shop
