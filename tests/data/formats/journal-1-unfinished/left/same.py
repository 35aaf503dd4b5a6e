in_every_version = True
