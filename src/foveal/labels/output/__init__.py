"""What every writer shares: its folder, and masks, numbers and names in the forms that label files hold."""
