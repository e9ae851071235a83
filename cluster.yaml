# A head with autoscaling GPU workers on AWS. docs/cluster.md explains each step.
#   ray up cluster.yaml
#   ray dashboard cluster.yaml          # keeps a tunnel open
#   ray job submit -- python jobs/explain_all.py
# Fill in the three values marked EDIT first.
cluster_name: fundus-audit
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  security_group: {GroupName: fundus-audit}

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image ami-EDIT  # Ubuntu 24.04 with the NVIDIA driver, such as the Deep Learning Base AMI
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
    resources: {CPU: 4}  # the other cores are left to the driver and the tracking server
  gpu:
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: g6.4xlarge  # one GPU, and 16 cores to decode for it
      ImageId: *image
      BlockDeviceMappings: *disk
    resources: {}

file_mounts:
  ~/fundus-audit: .
  # Every node needs the token that `ray get-auth-token --generate` made on your machine.
  ~/.ray/auth_token: ~/.ray/auth_token
cluster_synced_files: []
rsync_filter: [.gitignore]
rsync_exclude: ["**/.git", "**/.venv"]

setup_commands:
  - sudo apt-get update -qq && sudo apt-get install -y -qq nfs-common python3-venv
  # Photographs, run folders and checkpoints live on one file system that every node mounts.
  - sudo mkdir -p /mnt/fundus && (mountpoint -q /mnt/fundus || sudo mount -t nfs4 fs-EDIT.efs.us-west-2.amazonaws.com:/ /mnt/fundus)
  - sudo chown ubuntu /mnt/fundus
  # uv fetches the Python that the project needs, which is newer than Ubuntu's.
  - python3 -m venv ~/uv && ~/uv/bin/pip install --quiet uv
  - test -d ~/venv || ~/uv/bin/uv venv --seed --python $(cat ~/fundus-audit/.python-version) ~/venv
  - ~/uv/bin/uv pip install --quiet --python ~/venv/bin/python --editable ~/fundus-audit boto3
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc

head_setup_commands:
  # What the bare submit command audits. EDIT it here, or on the head afterwards.
  - |
    test -f /mnt/fundus/explain.yaml || printf '%s\n' 'dataset: eyepacs' 'data: /mnt/fundus/eyepacs' \
      'out: /mnt/fundus/runs/eyepacs' 'workers: 4' 'gpus-per-worker: 1' > /mnt/fundus/explain.yaml

head_start_ray_commands:
  - ray stop
  - flock -n ~/mlflow.lock true && (setsid nohup flock ~/mlflow.lock bash ~/fundus-audit/mlflow/serve.sh ~/mlflow /mnt/fundus/mlflow-artifacts > ~/mlflow.log 2>&1 &) || true
  # Jobs start in the folder, and with the variables, that Ray starts with.
  - >-
    cd ~/fundus-audit && ulimit -n 65536 &&
    FUNDUS_AUDIT_CONFIG=/mnt/fundus/explain.yaml FUNDUS_AUDIT_AUTOSCALING=1
    MLFLOW_TRACKING_URI=http://127.0.0.1:5000 RAY_USAGE_STATS_REPORT_URL=disabled
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
