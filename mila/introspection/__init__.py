"""Looking at users' Python: whose a module is, what code names, and which attributes a trace reads."""
