name: Stand-in for actions/upload-artifact
description: Copies a folder to $ARTIFACTS. Like GitHub, it refuses a name that is taken or has certain characters

inputs:
  name:
    description: The artifact's name
  path:
    description: The folder
  if-no-files-found:
    description: Unused

runs:
  using: composite
  steps:
    - shell: bash
      run: |
        [[ $NAME != *[\":\<\>\|*?\\/$'\r\n']* ]]
        mkdir "$ARTIFACTS/$NAME"
        cp -r "$FOLDER/." "$ARTIFACTS/$NAME"
      env:
        NAME: ${{ inputs.name }}
        FOLDER: ${{ inputs.path }}
