# scripts/test-action runs this with act. What the action uploads goes to $ARTIFACTS.
name: The action
on: push

defaults:
  run:
    shell: bash

jobs:
  hung:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - id: hung
        continue-on-error: true
        uses: ./mpiwhy
        with:
          wheel: ${{ vars.WHEEL }}
          run: |
            mpiwhy mpicc -g recv_send.c -o solver
            mpiwhy mpiexec -n 2 ./solver # private-words
      - name: The step fails with 123, and its report is uploaded
        run: |
          [[ $RESULT == "failure 123" ]]
          cd "$ARTIFACTS"/mpiwhy-hung-*
          diff -r . "$REPORTS"
          mpiwhy show mpiwhy.json | grep 'recv_send.c:13'
          grep -q 'tag 41' mpiwhy.html
          grep -q 'type="deadlock"' mpiwhy.xml
          if grep -rl private-words .; then exit 1; fi
        env:
          RESULT: ${{ steps.hung.outcome }} ${{ steps.hung.outputs.status }}
          REPORTS: ${{ steps.hung.outputs.reports }}

  healthy:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        status: [3, 7]
    steps:
      - uses: actions/checkout@v6
      - id: passes
        uses: ./mpiwhy
        with:
          wheel: ${{ vars.WHEEL }}
          name: "a/b: $(touch spliced)"
          working-directory: with space
          options: --repeat 2 --own-code "$(touch spliced) *"
          run: |
            mpiwhy mpicc head_to_head.c -o solver
            mpiwhy mpiexec -n 2 ./solver
            echo '"$(touch spliced)"' >>tries
      - id: fails
        continue-on-error: true
        uses: ./mpiwhy
        with:
          name: "a/b: $(touch spliced)"
          run: |
            (exit ${{ matrix.status }}) | cat
            touch went-on
      - name: Statuses are the commands' own, and inputs stay text
        run: |
          [[ $RESULTS == "0 failure $STATUS" ]]
          [[ $(grep -c 'touch spliced' 'with space/tries') == 2 ]]
          [[ -z $(find . -name spliced -o -name went-on) ]]
        env:
          RESULTS: ${{ steps.passes.outputs.status }} ${{ steps.fails.outcome }} ${{ steps.fails.outputs.status }}
          STATUS: ${{ matrix.status }}

  cut-short:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - id: cancelled
        continue-on-error: true
        uses: ./mpiwhy
        with:
          wheel: ${{ vars.WHEEL }}
          name: cancelled
          # As the runner does, it interrupts the step's process, which is mpiwhy's parent.
          run: |
            read -r _ _ _ step _ </proc/$PPID/stat
            kill -INT "$step"
            sleep 60
      - id: late
        continue-on-error: true
        uses: ./mpiwhy
        with:
          stall: ""
          timeout: 100ms
          run: sleep 60
      - id: empty
        continue-on-error: true
        uses: ./mpiwhy
        with:
          run: ""
      - name: Each fails in its own way
        run: |
          [[ $RESULTS == "143 124 failure" ]]
          grep -q 'type="cancelled"' "$ARTIFACTS"/mpiwhy-cancelled-*/mpiwhy.xml
        env:
          RESULTS: ${{ steps.cancelled.outputs.status }} ${{ steps.late.outputs.status }} ${{ steps.empty.outcome }}

  artifacts:
    needs: healthy
    runs-on: ubuntu-latest
    steps:
      - name: Four uses of one name give four artifacts
        run: |
          reports=("$ARTIFACTS"/mpiwhy-a-b-*/mpiwhy.json)
          [[ ${#reports[@]} == 4 ]]
