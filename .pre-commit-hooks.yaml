# Both use the `fleet-agent` on your PATH, so that the tests run in your project's environment and not in pre-commit's.
- id: fleet-agent-diagnose
  name: fleet-agent diagnose
  description: Run the tests in a sandbox, and say why they fail.
  entry: fleet-agent diagnose
  language: system
  pass_filenames: false
  types: [python]
- id: fleet-agent-fix
  name: fleet-agent fix
  description: Run the tests, and apply a certain fix that needs no model. pre-commit then stops, so that you can read it.
  entry: fleet-agent fix --apply --min-confidence high --generators names,history
  language: system
  pass_filenames: false
  types: [python]
