# Copy to .github/workflows/fleet-agent.yml, and put your copy of fleet-agent in place of OWNER/fleet-agent@COMMIT.
name: fleet-agent

on:
  push:
    branches: [main]
  pull_request: # never pull_request_target: that runs a fork's code with your secrets

permissions: {}

concurrency:
  group: fleet-agent-${{ github.ref }} # a pull request has its own, whatever its branch is called
  cancel-in-progress: true

jobs:
  fix:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write # the fix branch. `read` is enough without pull-request: true
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: OWNER/fleet-agent@COMMIT
        with:
          pull-request: true
          suggest: true
