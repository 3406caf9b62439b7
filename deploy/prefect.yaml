# prefect work-pool create labelmill-local --type process
# prefect work-pool create labelmill-cluster --type process
# prefect deploy --all --prefect-file deploy/prefect.yaml
name: labelmill

# The flows come from the installed package, so there is nothing to build or to pull.
build: []
push: []
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

deployments:
  # Started by hand, on the machine of a worker: prefect worker start --pool labelmill-local
  - name: local
    entrypoint: labelmill.flows.relabel.flow
    work_pool:
      name: labelmill-local

  # Labels each night what has been added. Its worker is in kuberay.yaml.
  - name: nightly
    entrypoint: labelmill.flows.relabel.flow
    work_pool:
      name: labelmill-cluster
    parameters:
      source: s3://your-bucket/images
      output: s3://your-bucket/labelled
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    # A night's run is skipped while the one before is still working.
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
