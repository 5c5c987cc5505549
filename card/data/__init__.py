# The folder beside a corpus's versions for what this machine has worked out about them, and can work out again.
LOCAL = ".local"
