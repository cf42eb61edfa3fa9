"""Looking at data: plan, inspect, verify and report."""
