name: mpiwhy
description: Runs commands under `mpiwhy run`, which tells why an MPI job hangs, and uploads the report

inputs:
  run:
    description: The commands, for bash, as in a step's `run`
    required: true
  working-directory:
    description: The folder to run them in
    default: .
  stall:
    description: End a job that makes no MPI progress for this long; if empty, only a deadlock ends one
    default: 10m
  timeout:
    description: End the commands after this long, whatever they are doing
    default: ""
  options:
    description: More options of `mpiwhy run`; quotes group words, and nothing is expanded
    default: ""
  name:
    description: Goes into the artifact's name
    default: ${{ github.job }}
  wheel:
    description: >-
      The wheel of mpiwhy to install, or its folder or URL. If empty, the mpiwhy on the path is used,
      or else Cargo builds this one
    default: ""

outputs:
  status:
    description: The exit status of `mpiwhy run`
    value: ${{ steps.run.outputs.status }}
  reports:
    description: The folder that holds mpiwhy.json, mpiwhy.html and mpiwhy.xml
    value: ${{ steps.run.outputs.reports }}

# Inputs reach the scripts as variables, so that no shell takes them for code.
runs:
  using: composite
  steps:
    - name: Install mpiwhy
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/action/install"
      env:
        INPUT_WHEEL: ${{ inputs.wheel }}
    - name: Run under mpiwhy
      id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # With exec, since the runner signals only the process that it started.
      run: exec "$GITHUB_ACTION_PATH/action/run"
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_STALL: ${{ inputs.stall }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_NAME: ${{ inputs.name }}
    - name: Upload the report
      if: always() && steps.run.outputs.reports != ''
      # The commands alone decide whether the step passes.
      continue-on-error: true
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.run.outputs.artifact }}
        path: ${{ steps.run.outputs.reports }}
        if-no-files-found: ignore
