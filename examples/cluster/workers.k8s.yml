# With the project's image in a registry that the cluster can pull from, and from this folder:
#   kubectl create secret generic hpo --from-literal=HPO_SERVER=$HPO_SERVER --from-literal=HPO_TOKEN=$HPO_TOKEN
#   kubectl create configmap hpo-trainer --from-file=train.py
#   hpo submit study.yaml && kubectl apply -f workers.k8s.yml
apiVersion: batch/v1
kind: Job
metadata:
  name: hpo-workers
spec:
  # Without `completions`, the pods share a queue of work, and the job ends when they have left.
  parallelism: 4
  backoffLimit: 12
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: rainbow-hpo
          imagePullPolicy: IfNotPresent
          workingDir: /trainer
          command: [hpo, worker, lab, "--"]
          args: [python, train.py, --lr, "{lr}", --seed, "{seed}", --out, "{checkpoint_dir}"]
          envFrom:
            - secretRef: {name: hpo}
          resources:
            requests: {cpu: "1", memory: 1Gi}  # For a GPU, add limits: {nvidia.com/gpu: 1}.
          volumeMounts:
            - {name: trainer, mountPath: /trainer}
      volumes:
        - name: trainer
          configMap: {name: hpo-trainer}
