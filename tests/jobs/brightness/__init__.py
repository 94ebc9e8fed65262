"""A toy job kind: the mean value of each input. `test_new_kind` copies this folder into `smoothcert/jobs`."""
