# A pod from which to copy results once a RayJob's cluster is gone. See docs/cluster.md.
#   kubectl apply -f infra/kuberay/results.yaml
#   kubectl wait --for=condition=Ready pod/uqsweep-results --timeout=10m
#   kubectl cp uqsweep-results:/sweeps/storms storms
#   kubectl cp uqsweep-results:/sweeps/mlflow.db mlflow.db    # if there is no MLflow server
#   kubectl delete pod uqsweep-results
apiVersion: v1
kind: Pod
metadata:
  name: uqsweep-results
spec:
  restartPolicy: Never
  securityContext: {runAsNonRoot: true}
  containers:
    - name: results
      image: uqsweep:0.2.0
      command: [sleep, "3600"]
      volumeMounts:
        - {name: sweeps, mountPath: /sweeps, readOnly: true}
  volumes:
    - name: sweeps
      persistentVolumeClaim: {claimName: uqsweep-sweeps}
