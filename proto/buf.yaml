version: v2
lint:
  use: [STANDARD, COMMENTS]
  # The folder is a Python package, rbmlm_proto/v1.
  except: [PACKAGE_DIRECTORY_MATCH]
breaking:
  use: [FILE]
