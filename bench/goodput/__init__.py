"""What faults cost a real training job, under muster and under its peers."""
