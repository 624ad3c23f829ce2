apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster }
subjects:
  - { kind: ServiceAccount, name: muster }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 20 # how many pods may be replaced
  podFailurePolicy:
    rules:
      - action: Ignore # an eviction does not count against backoffLimit
        onPodConditions: [{ type: DisruptionTarget }]
      - action: FailJob # the pod was not stopped or killed, so the job itself has failed
        onExitCodes: { operator: NotIn, values: [75, 137, 143] }
  template:
    spec:
      serviceAccountName: muster
      restartPolicy: Never
      terminationGracePeriodSeconds: 60 # longer than --shutdown-timeout
      containers:
        - name: train
          image: your-training-image
          command:
            - muster
            - run
            - --nnodes=2
            - --rdzv-backend=kubernetes
            - --rdzv-id=$(JOB_UID)
            - --replace-timeout=30m
            - --max-restarts=3
            - --shutdown-timeout=45s
            - --stopped-status=75 # or a deleted pod that saves its work would count as complete
            - train.py
          terminationMessagePolicy: FallbackToLogsOnError # shows the first failure in the pod's status
          env:
            - name: JOB_UID
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']" }
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - { name: shm, emptyDir: { medium: Memory } }
