"""What `offcpu init` writes into a project. offcpu's own noxfile and workflows come from here."""
