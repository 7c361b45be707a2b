from django.dispatch import Signal

# Sent after each decision with `pool`, its name, and `status`, as `qrot_status --json` prints it.
decided = Signal()
