# A pod from which to copy results once a RayJob's cluster is gone. See docs/cluster.md.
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
