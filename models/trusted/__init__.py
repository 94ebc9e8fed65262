"""Models that run code, which only the user's own machine opens. No service ever comes here."""
