/* Telling systemd how a service is doing. Without NOTIFY_SOCKET these do nothing. One thread uses them. */
#pragma once

void service_ready(void);
/* Call it often, from the loop whose life it proves. It sends only as often as the watchdog needs. */
void service_alive(void);
void service_stopping(void);
