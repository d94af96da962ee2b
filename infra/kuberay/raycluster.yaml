# A standing cluster for `ray job submit`. Apply volume.yaml first. See docs/cluster.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: uqsweep
spec:
  rayVersion: 2.61.0
  # The operator draws a token and keeps it in a Secret named after the cluster.
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
  headGroupSpec:
    serviceType: ClusterIP
    # The head runs the driver, and no trials.
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        restartPolicy: Never
        securityContext: {runAsNonRoot: true, fsGroup: 1000}
        containers:
          - name: head
            image: uqsweep:0.2.0
            envFrom:
              - secretRef: {name: uqsweep-mlflow, optional: true}
            resources:
              limits: {cpu: "2", memory: 8Gi}
            volumeMounts:
              - {name: sweeps, mountPath: /sweeps}
        volumes:
          - name: sweeps
            persistentVolumeClaim: {claimName: uqsweep-sweeps}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsNonRoot: true}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: uqsweep:0.2.0
              # Four CPUs let four small trials share the GPU.
              resources:
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
