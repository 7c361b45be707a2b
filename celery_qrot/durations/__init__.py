"""Where estimates come from: our recordings, AppSignal and the settings."""
