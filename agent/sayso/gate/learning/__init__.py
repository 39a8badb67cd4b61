"""Learning from decisions: fits, certifies, monitors and stores the guards of an agent."""
