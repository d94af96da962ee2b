# An autoscaling cluster on AWS, for `ray up`. Fill in each REPLACE. See docs/cluster.md.
cluster_name: uqsweep
# `ray up` copies this machine's token, ~/.ray/auth_token, to the nodes, and makes one if there is none.
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  # It must be user 1000, like the image's, which reads the token from a file that this user owns.
  ssh_user: ubuntu

docker:
  # Built from infra/Dockerfile, under a name that the nodes can pull.
  # For a private registry, add its `docker login` to initialization_commands.
  image: REPLACE/uqsweep:0.2.0
  container_name: uqsweep
  run_options: ["--ulimit nofile=65536:65536", "--volume /sweeps:/sweeps"]

head_node_type: head
available_node_types:
  head:
    # The head runs the driver, and no trials.
    resources: {CPU: 0}
    node_config:
      <<: &machine
        # Ubuntu with Docker, an NFS client, and NVIDIA's driver and container toolkit.
        ImageId: ami-REPLACE
        SubnetIds: [subnet-REPLACE]
        # Without a group of yours, Ray makes one that opens SSH to the world.
        # It must admit all traffic from itself, and SSH from your machine.
        SecurityGroupIds: [sg-REPLACE]
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
      InstanceType: m6i.xlarge
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    # Ray gives Docker only NVIDIA's runtime, which by itself shows the container no GPU.
    docker:
      worker_run_options: ["--gpus all"]
    node_config:
      <<: *machine
      InstanceType: g6.xlarge
      # Ray gives only the head a role for S3. For images under --storage s3://, add an IamInstanceProfile.
      # The trials of a reclaimed node go on from their last checkpoints.
      InstanceMarketOptions: {MarketType: spot}

# Sweep folders live on an NFS share, such as EFS, which outlives the head. It must admit the security group.
initialization_commands:
  - sudo mkdir -p /sweeps
  - mountpoint -q /sweeps || sudo mount -t nfs4 REPLACE:/ /sweeps
  - sudo chown 1000 /sweeps

# Ray's defaults would install another Ray over the image's.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
