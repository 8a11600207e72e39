"""Which New York flights of 2013 arrive late, predicted before they leave."""
