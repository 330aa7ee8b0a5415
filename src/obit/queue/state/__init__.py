"""What the queue knows: jobs in memory, in the database and in journals, and their repair."""
