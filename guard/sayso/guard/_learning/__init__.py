"""Online learning without storage: refit, trial, promotion, monitoring and withdrawal."""
