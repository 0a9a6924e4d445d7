//! The scheduler, and the controllers for nodes, volumes, budgets, quotas and autoscaling.
