- uses: actions/upload-artifact@v7
  if: ${{ !cancelled() }}
  with:
    name: offcpu-results-@argument@
    path: ${{ runner.temp }}/results/*.xml
    if-no-files-found: error
    overwrite: true
    retention-days: 7
