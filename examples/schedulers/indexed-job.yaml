apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0 # muster restarts the workers; a replaced pod could not rejoin the others
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      terminationGracePeriodSeconds: 60 # longer than --shutdown-timeout
      containers:
        - name: train
          image: your-training-image
          # Without --stopped-status, an evicted pod that saves its work counts as complete.
          command: [muster, run, --max-restarts=3, --shutdown-timeout=45s, --stopped-status=75, train.py]
          terminationMessagePolicy: FallbackToLogsOnError # shows the first failure in the pod's status
          env:
            - { name: PET_NNODES, value: "2" }
            - { name: MASTER_ADDR, value: train-0.train }
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - { name: shm, emptyDir: { medium: Memory } }
