"""What serves those who watch: events, logs as they grow, history and forecasts."""
