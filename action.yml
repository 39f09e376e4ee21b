name: fleet-agent
description: Search for a patch for the failing tests, with a model on the runner or behind a server.

inputs:
  model:
    description: A hub name, the name of a model on the server, or auto.
    default: auto
  server:
    description: The URL of a model server. With one, torch is not installed.
    default: ""
  time-limit:
    description: Seconds after which the search ends, keeping any verified fix.
    default: "900"
  sandbox:
    description: docker builds an image from what the project declares. local uses the active environment or .venv.
    default: auto
  pull-request:
    description: Push a verified patch, and open or update one pull request.
    default: "false"
  suggest:
    description: Offer a patch to a pull request's own lines as review suggestions.
    default: "false"
  pytest-args:
    description: Arguments for pytest, split at spaces.
    default: ""
  token:
    description: Used only to push, to open the pull request and to suggest.
    default: ${{ github.token }}

outputs:
  status:
    description: solved, nothing_to_fix, unsolved, error or interrupted.
    value: ${{ steps.search.outputs.status }}
  verified:
    description: true if the patch fixes some tests and breaks none.
    value: ${{ steps.search.outputs.verified }}
  confidence:
    description: high, medium or low for a verified patch, or nothing.
    value: ${{ steps.search.outputs.confidence }}
  patch:
    description: The patch's path, or nothing.
    value: ${{ steps.search.outputs.patch }}
  run-dir:
    description: The run's folder, with the report.
    value: ${{ steps.search.outputs.run-dir }}
  branch:
    description: The fix branch, if one was pushed.
    value: ${{ steps.search.outputs.branch }}
  pull-request:
    description: The pull request's URL, or nothing.
    value: ${{ steps.search.outputs.pull-request }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    - name: Restore the model, its calibration and the image
      id: cache
      uses: actions/cache/restore@v5
      with:
        path: |
          ~/.cache/huggingface/hub
          ~/.cache/fleet-agent
        key: fleet-agent-${{ runner.os }}-${{ runner.arch }}-${{ inputs.model }}-
        restore-keys: fleet-agent-${{ runner.os }}-${{ runner.arch }}-${{ inputs.model }}-
    - name: Search
      id: search
      shell: bash
      env:
        FLEET_AGENT_MODEL: ${{ inputs.model }}
        FLEET_AGENT_TIME_LIMIT: ${{ inputs.time-limit }}
        FLEET_AGENT_SANDBOX: ${{ inputs.sandbox }}
        FLEET_AGENT_TOKEN: ${{ inputs.token }}
        SERVER: ${{ inputs.server }}
        PULL_REQUEST: ${{ inputs.pull-request }}
        SUGGEST: ${{ inputs.suggest }}
        PYTHON: ${{ steps.python.outputs.python-path }}
        PYTEST_ARGS: ${{ inputs.pytest-args }}
      run: |
        flags=(--out "$RUNNER_TEMP/fleet-agent-runs")
        if [ -n "$SERVER" ]; then flags+=(--server "$SERVER"); fi
        if [ "$PULL_REQUEST" = true ]; then flags+=(--pull-request); fi
        if [ "$SUGGEST" = true ]; then flags+=(--suggest); fi
        if [ -f ~/.cache/fleet-agent/image.tar ]; then docker load --quiet --input ~/.cache/fleet-agent/image.tar || true; fi
        read -ra arguments <<<"${PYTEST_ARGS//$'\n'/ }"
        "$GITHUB_ACTION_PATH/scripts/ci-job" "$RUNNER_TEMP/fleet-agent" "${flags[@]}" -- "${arguments[@]}"
    # GitHub Enterprise Server has no service for this action. The step summary holds the patch there.
    - if: ${{ !cancelled() && steps.search.outputs.run-dir && (github.server_url == 'https://github.com' || endsWith(github.server_url, '.ghe.com')) }}
      uses: actions/upload-artifact@v6
      with:
        name: fleet-agent-${{ github.job }}-${{ strategy.job-index }}-${{ github.run_attempt }}
        path: ${{ steps.search.outputs.run-dir }}
    - name: Name the cache after what it holds
      id: contents
      if: ${{ !cancelled() && steps.search.outputs.status }}
      shell: bash
      run: |
        mkdir -p ~/.cache/fleet-agent ~/.cache/huggingface/hub
        image=$(docker images fleet-agent-project --format '{{.Repository}}:{{.Tag}}' 2>/dev/null | sed -n 1p) || true
        if [ -n "$image" ]; then
          # The base goes with it: the project's tag depends on the base's id.
          mapfile -t bases < <(docker images 'python:*-slim' --format '{{.Repository}}:{{.Tag}}')
          docker save --output ~/.cache/fleet-agent/image.tar "$image" "${bases[@]}"
        fi
        digest=$({ echo "$image"; find ~/.cache/huggingface/hub ~/.cache/fleet-agent -name '*.json' | sort; } | sha256sum)
        echo "digest=${digest:0:16}" >>"$GITHUB_OUTPUT"
    - if: ${{ !cancelled() && steps.contents.outputs.digest && !endsWith(steps.cache.outputs.cache-matched-key, steps.contents.outputs.digest) }}
      uses: actions/cache/save@v5
      with:
        path: |
          ~/.cache/huggingface/hub
          ~/.cache/fleet-agent
        key: fleet-agent-${{ runner.os }}-${{ runner.arch }}-${{ inputs.model }}-${{ steps.contents.outputs.digest }}
