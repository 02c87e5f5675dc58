- uses: actions/cache@v6
  with:
    path: ~/.cache/pip
    key: offcpu-pip-@argument@-${{ hashFiles('@noxfile@', '**/pyproject.toml') }}
    restore-keys: offcpu-pip-@argument@-
