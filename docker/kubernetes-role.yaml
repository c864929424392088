# What the account that runs Airflow's tasks needs for `launcher: kubernetes`, in the namespace of the Jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mlcore-launcher
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [pods, pods/log, events], verbs: [get, list]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
  - {apiGroups: [""], resources: [services], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
