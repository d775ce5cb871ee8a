"""What other libraries load to run their work in the queue. Nothing else imports these files."""
