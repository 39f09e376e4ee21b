# Add to .gitlab-ci.yml, and set two CI/CD variables:
#   FLEET_AGENT_SOURCE  your copy of fleet-agent, as git+https://HOST/OWNER/fleet-agent@COMMIT
#   GITLAB_TOKEN        masked: a project access token with the Developer role and the `api` scope. On GitLab.com
#                       those need Premium: on the free plan, use a personal access token of a bot's account
# Untick "Protect variable" for both, or only protected branches get them.
fleet-agent:
  stage: .post
  image: python:3.12
  rules:
    - if: $CI_COMMIT_REF_NAME =~ /^fleet-agent\//
      when: never
    - when: on_failure
  resource_group: fleet-agent-$CI_COMMIT_REF_SLUG
  variables:
    HF_HOME: /tmp/fleet-agent-cache/huggingface
    XDG_CACHE_HOME: /tmp/fleet-agent-cache
  cache:
    key: fleet-agent
    paths: [.fleet-agent-cache]
    when: always
  script:
    # GitLab caches only inside the checkout, which is what the tests get a copy of.
    - if [ -d .fleet-agent-cache ]; then mv .fleet-agent-cache /tmp/fleet-agent-cache; fi
    - source=${FLEET_AGENT_SOURCE#git+}
    - git clone --quiet "${source%@*}" /tmp/fleet-agent-source
    - git -C /tmp/fleet-agent-source checkout --quiet "${source##*@}"
    - python -m venv .venv && .venv/bin/pip install pytest --editable . # your project's own set-up
    - /tmp/fleet-agent-source/scripts/ci-job /tmp/fleet-agent --pull-request --suggest --time-limit 900 --out fleet-agent-runs
  after_script:
    - if [ -d /tmp/fleet-agent-cache ]; then mv /tmp/fleet-agent-cache .fleet-agent-cache; fi
  artifacts:
    when: always
    paths: [fleet-agent-runs]
    reports:
      junit: fleet-agent-runs/*/junit.xml
