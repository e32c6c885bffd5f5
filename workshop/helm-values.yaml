# Values for JupyterHub's Helm chart, with a GPU for each attendee.
# They have not been run on a cluster: see docs/jupyterhub.md. Replace every word in capitals.
hub:
  config:
    JupyterHub:
      authenticator_class: github
    GitHubOAuthenticator:
      client_id: CLIENT_ID
      client_secret: CLIENT_SECRET
      oauth_callback_url: https://HOST/hub/oauth_callback
    Authenticator:
      # No GitHub name has a dot, so one that you forget to replace lets nobody in.
      admin_users: [INSTRUCTOR.NAME]
      allowed_users: [ATTENDEE.NAME]

proxy:
  https:
    enabled: true
    hosts: [HOST]
    letsencrypt:
      contactEmail: EMAIL

singleuser:
  image:
    name: REGISTRY/trtlab
    tag: "0.1.0"
  cmd: null # The image's own command, which copies the lessons first.
  defaultUrl: /lab/tree/welcome.ipynb
  startTimeout: 900 # A new GPU node must boot and pull a large image.
  cpu:
    guarantee: 2
  memory:
    guarantee: 8G
    limit: 16G
  extraResource:
    guarantees:
      nvidia.com/gpu: "1"
    limits:
      nvidia.com/gpu: "1"
  extraTolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
  extraEnv:
    OMP_NUM_THREADS: "2"
    OMP_WAIT_POLICY: PASSIVE
  storage:
    capacity: 10Gi

# Free a GPU after two idle hours, which outlasts lunch. The attendee's volume is kept.
cull:
  enabled: true
  timeout: 7200
